"""The parts of scripts/field-trial.py."""
