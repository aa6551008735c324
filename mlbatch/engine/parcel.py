"""What a stage's tasks share, as bytes for a cluster's workers.

Dask would otherwise walk through all of it to make a token, which takes seconds for many parts. The code of a user's
metric goes along, so that it need not be installed there.
"""

import pickle
import sys
import threading
from collections.abc import Collection
from functools import cached_property
from typing import Any

from mlbatch.errors import UsageError
from mlbatch.fingerprint import is_installed, package_of

_packing = threading.Lock()  # Cloudpickle has one list of modules for the whole process.


class Parcel:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Parcel, (self._data,)

    @classmethod
    def of(cls, content: Any, modules: Collection[str]) -> "Parcel":
        """With the packages of these modules by value. An installed library goes by name, as usual."""
        import cloudpickle

        packages = set(map(package_of, modules))
        with _packing:
            registered = cloudpickle.list_registry_pickle_by_value()
            own = [sys.modules[name] for name in (packages - registered) & sys.modules.keys() if not is_installed(name)]
            try:
                for package in own:
                    cloudpickle.register_pickle_by_value(package)
                return cls(cloudpickle.dumps(content))
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise UsageError(f"The job cannot be sent to the cluster: {error}.") from error
            finally:
                for package in own:
                    cloudpickle.unregister_pickle_by_value(package)

    @cached_property
    def opened(self) -> Any:
        try:
            return pickle.loads(self._data)
        except ImportError as error:
            raise UsageError(f"A worker cannot load your metric: {error}. Install that on the workers.") from error
