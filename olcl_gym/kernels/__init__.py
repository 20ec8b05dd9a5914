"""What all compiled code builds on: compiling, bundles, geometry, polylines and IDM."""
