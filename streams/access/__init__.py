"""Who may log in, and what they may do."""

from .control import Access
from .mechanisms import Peer
from .user import Backend, Kind, Right, User

__all__ = ["Access", "Backend", "Kind", "Peer", "Right", "User"]
