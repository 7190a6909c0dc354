"""The fast paths, and the choice between them. Each is tested against its plain formula in `model/`."""
