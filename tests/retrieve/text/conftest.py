import json

import pytest
import safetensors.torch
import torch


@pytest.fixture
def reopen():
    """Restore text features from their stored form, after a trip through its file formats."""

    def reopened(features, **options):
        settings, tensors = features.stored()
        tensors = safetensors.torch.load(safetensors.torch.save(tensors))
        settings = json.loads(json.dumps(settings))
        return type(features).restore(settings, tensors, torch.device("cpu"), **options)

    return reopened


@pytest.fixture
def tiny_model(tmp_path):
    """The folder of an untrained BERT with a few word pieces."""
    from tokenizers.implementations import BertWordPieceTokenizer

    from retrieve import hub

    pieces = "[PAD] [UNK] [CLS] [SEP] a dog cat man run jump red ball snow ##s ##ing ##board"
    vocabulary = {piece: number for number, piece in enumerate(pieces.split())}
    library, folder = hub.transformers(), tmp_path / "tiny"
    config = library.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=11,
    )
    torch.manual_seed(0)
    library.BertModel(config).save_pretrained(folder)
    BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    return folder
