"""Atomic commit of results, safe against concurrent writers and crashes."""
