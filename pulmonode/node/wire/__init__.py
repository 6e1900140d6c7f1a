"""The DICOM network protocol, at either end of a connection."""
