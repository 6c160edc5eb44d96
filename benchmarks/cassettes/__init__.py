"""Reads recorded exchanges with model vendors, without any of Retinue's code, to have a second opinion."""
