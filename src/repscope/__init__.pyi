from . import losses as losses
from .capturing.api import capture as capture
from .capturing.gathering import gather as gather
from .core.errors import InputError as InputError
from .core.errors import RankError as RankError
from .core.errors import UndefinedError as UndefinedError
from .core.estimate import Estimate as Estimate
from .core.progress import show_progress as show_progress
from .core.results import Result as Result
from .core.version import __version__ as __version__
from .data.activations import Activations as Activations
from .data.inputs.opening import label_names as label_names
from .data.loading import load as load
from .demo import run_demo as run_demo
from .engine.rendezvous import launched as launched
from .engine.rendezvous import share_work as share_work
from .measures.decomposition.api import pid as pid
from .measures.decomposition.result import Decomposition as Decomposition
from .measures.geometry.api import geometry as geometry
from .measures.geometry.result import Geometry as Geometry
from .measures.information.api import mutual_information as mutual_information
from .measures.information.columns import column_information as column_information
from .measures.information.discrete import conditional_entropy as conditional_entropy
from .measures.information.discrete import (
    conditional_mutual_information as conditional_mutual_information,
)
from .measures.information.discrete import (
    discrete_mutual_information as discrete_mutual_information,
)
from .measures.information.discrete import entropy as entropy
from .measures.information.discrete import kl_divergence as kl_divergence
from .measures.information.layers import Information as Information
from .measures.information.layers import information as information
from .measures.markov.api import markov_ei as markov_ei
from .measures.markov.result import MarkovEI as MarkovEI
from .measures.similarity.api import compare as compare
from .measures.similarity.api import similarity as similarity
from .measures.similarity.catalogue import list_measures as list_measures
from .measures.similarity.details import canonical_correlations as canonical_correlations
from .measures.similarity.details import match_neurons as match_neurons
from .measures.similarity.models import ModelDistances as ModelDistances
from .measures.similarity.models import compare_models as compare_models
from .measures.similarity.on_the_fly import compare_on_the_fly as compare_on_the_fly
from .measures.similarity.planning import Plan as Plan
from .measures.similarity.planning import plan as plan
from .measures.similarity.result import Comparison as Comparison
from .probing.detection import Det as Det
from .probing.detection import det as det
from .probing.detection import eer as eer
from .probing.probes.api import probe as probe
from .probing.probes.api import probe_components as probe_components
from .probing.probes.fitted import FittedProbe as FittedProbe
from .probing.probes.result import ComponentProbes as ComponentProbes
from .probing.probes.result import Probes as Probes
from .probing.reliance.api import reliance as reliance
from .probing.reliance.result import Reliance as Reliance
from .report.page import Report as Report
from .train.infomax.dependency import neural_dependency as neural_dependency
from .train.infomax.encoder import ImageEncoder as ImageEncoder
from .train.infomax.evaluation import Evaluation as Evaluation
from .train.infomax.evaluation import evaluate_encoder as evaluate_encoder
from .train.infomax.history import LossCurves as LossCurves
from .train.infomax.loop import DivergenceError as DivergenceError
from .train.infomax.model import DeepInfoMax as DeepInfoMax
from .train.infomax.objective import DeepInfoMaxLoss as DeepInfoMaxLoss
from .train.monitor.alarms import CollapseWarning as CollapseWarning
from .train.monitor.api import Monitor as Monitor
from .train.monitor.history import MonitorHistory as MonitorHistory
