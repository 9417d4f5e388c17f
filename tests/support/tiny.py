"""Small random networks and batches."""

import torch

from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.posterior import Posterior, SentenceReader
from mgnmt_fairseq.networks.recurrent import GruLanguageModel
from mgnmt_fairseq.networks.tokens import EOS, stack
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import StackConfig

DE_EN, EN_DE = Direction("de", "en"), Direction("en", "de")
VOCABULARY, WIDTH, LATENT = 12, 16, 4
STACK = StackConfig(layers=2, heads=2, ffn_width=24, pre_norm=True, dropout=0.1)


def scramble(module):
    """Weights large enough for every input to matter, and for no two scores to tie."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.25 * torch.randn_like(parameter))
    return module.eval()


def mgnmt(vocabulary=VOCABULARY, languages=("de", "en"), latent=LATENT, config=STACK):
    tables = {name: Embedding(vocabulary, WIDTH) for name in languages}
    translators = {
        Direction(x, y): TransformerTranslator(tables[x], tables[y], config, config, latent)
        for x in languages
        for y in languages
        if x != y
    }
    language_models = {name: GruLanguageModel(tables[name], 10, latent, 0.1) for name in languages}
    readers = {name: SentenceReader(tables[name], 6) for name in languages}
    posterior = Posterior(readers, latent) if latent else None
    return scramble(MirrorNetwork(translators, language_models, posterior))


def batch(*word_counts, vocabulary=VOCABULARY):
    rows = [[*torch.randint(4, vocabulary, (count,)).tolist(), EOS] for count in word_counts]
    return stack([torch.tensor(row) for row in rows])


def unpadded(tokens):
    """Each sentence as a batch of its own."""
    return [row[row != 1].unsqueeze(0) for row in tokens]


def naive_log_probs(predictor, target, source=None, z=None):
    """[length, vocabulary] for one unpadded sentence, by the textbook formula."""
    previous = torch.cat([torch.tensor([[EOS]]), target[:, :-1]], dim=1)
    return (predictor(previous, source, z)[0] @ predictor.output_layer.weight.T).log_softmax(1)


def naive_log_likelihood(predictor, target, source=None, z=None):
    return naive_log_probs(predictor, target, source, z).gather(1, target.T).sum()
