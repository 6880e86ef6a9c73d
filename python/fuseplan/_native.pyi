from fuseplan._stubs._builder import *  # noqa: F403
from fuseplan._stubs._explain import *  # noqa: F403
from fuseplan._stubs._pipeline import *  # noqa: F403
from fuseplan._stubs._search import *  # noqa: F403
from fuseplan._stubs._simulate import *  # noqa: F403
