"""Trains models. The only importer of MXNet, GluonCV and Horovod; runs in child processes."""
