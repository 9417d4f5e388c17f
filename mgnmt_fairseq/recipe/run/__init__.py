"""Running the stages of a plan as fairseq-train commands."""
