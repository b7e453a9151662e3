"""The first import of the process that the jobs are forked from, and of no other.

That process only imports modules, and searching them for garbage would take a fifth of its time.
Each job switches the collector on again.
"""

import gc

gc.disable()
