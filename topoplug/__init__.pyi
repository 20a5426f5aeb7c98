from . import scorers as scorers
from .errors import InputError as InputError
from .errors import TopoplugError as TopoplugError
from .hookspecs import hookimpl as hookimpl
from .plugin import Options as Options
from .plugin import Plugin as Plugin
from .task import Task as Task
from .task_files import read_tasks as read_tasks
