"""The file that holds a Deep InfoMax model or checkpoint."""

from repscope.core.weight_files import ModelFile


class Saved(ModelFile):
    FORMAT = "repscope-deep-infomax"
    VERSION = 1
    HOLDS = "a Deep InfoMax model"
