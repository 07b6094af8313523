"""Puts a price on your own routes.

A running Farebox states the price, takes each payment once and keeps the receipt. This package asks
it about each request, and tells it what was delivered.
"""

from .middleware import Enforce
from .sale import Paid

__all__ = ["Enforce", "Paid"]
