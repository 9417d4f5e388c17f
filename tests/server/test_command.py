"""`mgnmt serve` as a process of its own, with the stored model of the toy language."""

import multiprocessing
import os
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mgnmt_fairseq.server.workers import Failure, Order, WorkerConfig, started_workers
from tests.support.cli import error_of, lines_of
from tests.support.serving import ask, receive, send

MODEL = Path(__file__).parents[1] / "formats/2"
DE_EN = {"source": "de", "target": "en"}


def test_it_translates_logs_no_text_and_finishes_its_work_when_stopped(tmp_path):
    pairs = [line.split("\t")[:2] for line in lines_of(MODEL / "output.tsv")[:5]]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    command = ["mgnmt", "serve", MODEL, "--port", "0", "--workers", "2"]
    (tmp_path / "memory.tsv").write_text("en\tde\nGood day!\tMoin.\n")
    command += ["--memory", tmp_path / "memory.tsv"]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            assert urlsplit(url).hostname == "127.0.0.1"
            asking = [send(url, "/translate", DE_EN | {"q": source}) for source, _ in pairs]
            answers = [receive(each).content["translatedText"] for each in asking]
            assert answers == [target for _, target in pairs]
            found = ask(url, "/translate", DE_EN | {"q": pairs[0][0], "alternatives": 2}).content
            assert len({pairs[0][1], found["translatedText"], *found["alternatives"]}) == 3
            found = ask(url, "/translate", DE_EN | {"q": ["Moin.", "bär."], "review": True}).content
            assert found["translatedText"][0] == "Good day!"
            assert found["origin"] == ["memory", "model"] and 0 < found["confidence"][1] < 1

            # Whatever a library would log: a URL, a malformed request, a warning, a client gone.
            ask(url, f"/translate?source=de&target=en&q={'hund+' * 60}", method="POST")
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as raw:
                raw.sendall(b"hund katze\r\n\r\n")
                assert b" 400 " in raw.recv(100)
            send(url, "/translate", b'{"q": "hund', Content_Length="99").close()

            lines = [f"{source} {number}" for number in range(40) for source, _ in pairs]
            with closing(send(url, "/translate", DE_EN | {"q": lines})) as under_way:
                ask(url, "/health")
                os.killpg(server.pid, signal.SIGTERM)  # to its workers too, as systemd sends it
                assert len(receive(under_way).content["translatedText"]) == len(lines)
            printed = server.communicate(timeout=30)
        finally:
            server.kill()
    reading, *others = printed[1].splitlines()
    assert printed[0] == "" and "memory.tsv" in reading
    assert others == ["translating de to en, en to de; Ctrl-C stops the server"]
    assert server.returncode == 0


def test_a_port_in_use_or_a_wrong_folder_gets_a_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = error_of("serve", MODEL, f"--port {port}")
    assert f"cannot listen on 127.0.0.1, port {port}: Address already in use" in error
    assert "model.json" in error_of("serve", tmp_path, "--port 0")


def test_a_worker_keeps_text_out_of_its_errors_and_is_replaced_if_it_dies():
    others = set(multiprocessing.active_children())
    with started_workers(WorkerConfig([MODEL], "cpu", False, 1)) as ([worker], _):
        with pytest.raises(Failure, match=r"^KeyError at workers.py:\d+, from workers.py:\d+$"):
            worker.translate(Order("secret", "en"), [["secret"]], 1)
        (process,) = set(multiprocessing.active_children()) - others
        process.kill()
        process.join()
        (result,) = worker.translate(Order("de", "en"), [["bär vogel."]], 1)
        assert result.text == "bird bear."
    assert set(multiprocessing.active_children()) <= others
