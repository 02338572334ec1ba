"""What a party would otherwise import for itself, which is most of its time. The fork server imports it once."""

import gc

import numpy.ma  # noqa: F401
import scipy.optimize  # noqa: F401
import torch._dynamo  # noqa: F401
from typer.main import get_command

from fedvul.cli.app import app
from fedvul.cli.tables import print_result  # noqa: F401
from fedvul.config.keys import catalogue
from fedvul.runtime.deployment.rehearsal import rehearse  # noqa: F401
from fedvul.runtime.deployment.site import take_part  # noqa: F401

get_command(app)
catalogue()
gc.freeze()  # or each party's collector would touch, and so copy, every page that it shares
