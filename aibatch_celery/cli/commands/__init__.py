"""The commands and their options. Each imports what does its work only when it runs."""
