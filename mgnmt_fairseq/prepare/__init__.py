"""From a user's corpora to the data-bin that fairseq trains on."""
