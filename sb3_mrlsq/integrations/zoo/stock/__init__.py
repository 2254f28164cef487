"""Modules for the stock zoo commands: importing one makes ``--algo dqn`` run the algorithm that it is named after."""
