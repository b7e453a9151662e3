"""The first import of the process that the jobs are forked from, and of no other.

That process only imports modules. Searching them for garbage would take a fifth of its time, and most of a
second when it ends. Each job switches the collector on again.
"""

import atexit
import gc

gc.disable()
atexit.register(gc.freeze)
