"""Driving on less fuel."""
