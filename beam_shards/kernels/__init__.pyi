from . import any_tar as any_tar
from . import bounds as bounds
from . import example as example
from . import order as order
from . import recordio as recordio
from . import spans as spans
from . import tar as tar
from . import tfrecord as tfrecord
