"""The names of the edge detectors. This module imports nothing, so that the command's help can list them."""

# The SHA-256 of each published checkpoint.
PIDINET_CHECKSUMS = {
    "pidinet": "80860ac267258b5f27486e0ef152a211d0b08120f62aeb185a050acc30da486c",
    "pidinet-small": "55740e3a0e6c4c3f82a921902851a86be6ad5a144db29add4ab57e1a22007f76",
    "pidinet-tiny": "e32b23fff6c1cb9bd4385a1d615023346fc2e3f2f3a8db7f78cc4ce95a14730c",
}
EDGE_DETECTOR_NAMES = (*PIDINET_CHECKSUMS, "canny")
