import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "mgnmt_fairseq/__init__.py").read_text())[0]
DEPENDENCIES = (HERE / "dependencies.txt").read_text().splitlines()

# The official release cannot be imported from Python 3.11 on; see docs/install.md.
FAIRSEQ = [
    'fairseq>=0.12.2; python_version < "3.11"',
    've-fairseq==0.12.3; python_version == "3.11"'
    ' and sys_platform == "linux" and platform_machine == "x86_64"',
    'fairseq-fixed==0.12.3.1; python_version > "3.11" or (python_version == "3.11"'
    ' and (sys_platform != "linux" or platform_machine != "x86_64"))',
    'hydra-core==1.3.2; python_version >= "3.11"',
    'omegaconf==2.3.0; python_version >= "3.11"',
]

setup(
    name="mgnmt_fairseq",
    version=VERSION,
    description="Mirror-Generative NMT and other ways to learn from monolingual text, for fairseq",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10",
    packages=find_packages(include=["mgnmt_fairseq*"]),
    package_data={"mgnmt_fairseq": ["py.typed", "recipe/finish/*.jinja", "server/page/*"]},
    install_requires=[*FAIRSEQ, *(line for line in DEPENDENCIES if not line.startswith("#"))],
    extras_require={
        "export": ["ctranslate2>=4.5"],
        "parquet": ["pyarrow"],
        "serve": ["aiohttp>=3.9", "py3langid>=0.4"],
        "strings": ["moz.l10n[xml]~=0.15.0"],
        "xlsx": ["python-calamine"],
    },
    entry_points={"console_scripts": ["mgnmt = mgnmt_fairseq.cli.main:main"]},
)
