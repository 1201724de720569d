"""The one declaration of every setting: its type, default, limits and description."""
