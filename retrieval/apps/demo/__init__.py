"""`pgfresh demo`: four processes follow plain SQL, and every claim that it prints is checked."""

from retrieval.apps.demo.script import run_demo

__all__ = ["run_demo"]
