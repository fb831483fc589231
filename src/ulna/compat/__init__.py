"""The interfaces of other engines, so that code written for them runs on Ulna."""
