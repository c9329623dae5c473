"""The trainer's side of `katafleet train`: it runs KataGo's shuffler, trainer and exporter for one job."""
