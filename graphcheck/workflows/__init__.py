"""What a user asks for. The command, the plugin and the Python API are thin layers over these."""
