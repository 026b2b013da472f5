"""Where agents' model calls go: an API with its key, or a subscription login."""

from .access import Access, ModelAccess
from .accounts import Account, Accounts
from .files import Model, ProviderFile
from .providers import Provider, Providers

__all__ = [
    "Access",
    "Account",
    "Accounts",
    "Model",
    "ModelAccess",
    "Provider",
    "ProviderFile",
    "Providers",
]
