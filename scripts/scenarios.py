"""Test a cruise controller: python scripts/scenarios.py run=RUN"""

from rl_deep.cli import main

if __name__ == "__main__":
    main("scenarios")
