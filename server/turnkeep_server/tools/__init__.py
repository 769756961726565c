"""The tools that the server itself runs. `toolbox` offers those of every source as one set."""
