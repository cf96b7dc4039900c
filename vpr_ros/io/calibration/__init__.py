"""Calibration files of many programs, and which calibration a frame gets."""
