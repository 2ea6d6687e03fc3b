"""For plugins' own tests: the contract that an experiment must keep, and a tiny model to check it on."""

from hypotest.testing.bench import ContractError
from hypotest.testing.contract import check_experiment
from hypotest.testing.tiny import tiny_hypothesis, tiny_model, tiny_task, word_tokenizer

__all__ = ["ContractError", "check_experiment", "tiny_hypothesis", "tiny_model", "tiny_task", "word_tokenizer"]
