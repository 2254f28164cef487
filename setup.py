from setuptools import find_packages, setup

# The rest is in setup.cfg, which cannot combine discovered packages with a folder from outside them.
setup(
    packages=[*find_packages(include=["sb3_mrlsq*"]), "sb3_mrlsq.hyperparams", "sb3_mrlsq.hyperparams.papers"],
    package_dir={"sb3_mrlsq": "sb3_mrlsq", "sb3_mrlsq.hyperparams": "hyperparams"},
)
