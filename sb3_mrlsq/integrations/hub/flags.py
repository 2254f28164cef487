"""The zoo's flags that both Hub commands take."""

import argparse


def run_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"sb3-mrlsq {command}", description=description)
    parser.add_argument("--algo", default="mrls_dqn", help="mrls_dqn (the default), hb_dqn or ls_dqn")
    parser.add_argument("--env", dest="env_id", required=True, help="environment id")
    parser.add_argument("-f", "--folder", default="logs", help="log folder (default: logs)")
    parser.add_argument("--exp-id", type=int, default=0, help="the run's number (0: the latest or the next; -1: no subfolder)")
    parser.add_argument("-orga", "--organization", required=True, help="user or organisation on the Hub")
    parser.add_argument("-name", "--repo-name", help="repository name (default: ALGO-ENV)")
    parser.add_argument("--verbose", type=int, default=1, help="2 shows the traceback of an error")
    return parser
