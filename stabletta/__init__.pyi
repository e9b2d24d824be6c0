# The public names. `__init__.py` reads this list too.
from .api import Evaluation as Evaluation
from .api import evaluate as evaluate
from .core.errors import StablettaError as StablettaError
from .core.errors import StablettaWarning as StablettaWarning
from .exporting.export import export as export
from .imaging.corruptions import corrupt as corrupt
from .imaging.images import load_image as load_image
from .inference.prediction import Prediction as Prediction
from .inference.predictor import predict as predict
from .inference.recipe import Recipe as Recipe
from .inference.tent import Tent as Tent
from .labelling.label import label as label
from .labelling.result import Labelling as Labelling
from .methods.adaptation.state import AdaptationState as AdaptationState
from .methods.base import ModelMethod as ModelMethod
from .methods.base import SetMethod as SetMethod
from .methods.base import ViewMethod as ViewMethod
from .methods.table import register as register
from .methods.votes import vote as vote
from .models.duo import load_duo as load_duo
from .models.loading import load as load
from .models.network import Preprocessing as Preprocessing
from .models.outputs import Outputs as Outputs
from .tuning.tune import tune as tune
from .video.markov import CoherentStream as CoherentStream
from .video.markov import coherent as coherent

__version__: str
