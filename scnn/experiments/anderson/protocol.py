"""The configs of the cells of Table 2."""

from scnn.experiments.anderson import paper
from scnn.training.config import Config
from scnn.training.recipes import PAPER, Recipe


def create_cell_config(algebra: str, arch: str, column: str, seed: int = 0, recipe: Recipe = PAPER) -> Config:
    """Return the config of one run of a cell of Table 2."""
    _, dataset_name, l2 = paper.COLUMNS[column]
    return recipe.create_config(algebra, arch, dataset_name, l2=l2, seed=seed)


def get_paper_error(config: Config) -> float | None:
    """Return the paper's test error in percent if `config` follows its protocol exactly, at any seed."""
    for cell, error in paper.TEST_ERRORS.items():
        if cell[:2] == (config.algebra, config.arch) and config == create_cell_config(*cell, config.seed):
            return error
    return None
