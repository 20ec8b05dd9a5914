"""Puts the stand-in world under the real evaluator. Python runs this file as it starts."""

import sys

if sys.version_info >= (3, 9):
    # The route parser calls a method that Python 3.9 removed, and that only the pure class can be given.
    sys.modules["_elementtree"] = None
    from xml.etree import ElementTree

    ElementTree.Element.getchildren = lambda element: list(element)
    ElementTree.Element.items = lambda element: list(element.attrib.items())  # as in the compiled class

import stand_in

stand_in.install()
