"""The mathematics that several learners share: normalization and schedules."""
