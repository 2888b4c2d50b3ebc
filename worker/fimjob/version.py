"""The one version of the package, the image and the chart."""

__version__ = "0.4.3"
