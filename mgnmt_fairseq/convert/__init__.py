"""Models from and to other tools: importing from fairseq, and exporting to CTranslate2."""
