"""The round trip of `pulmonode demo`."""
