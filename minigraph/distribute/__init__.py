"""Parameter servers on `dask.distributed`: variables placed on `/job:ps` live in Dask actors."""

from minigraph.distribute.servers import ParameterServers

__all__ = ["ParameterServers"]
