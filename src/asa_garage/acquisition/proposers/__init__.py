"""The sources of new skills: sequence mining, search and demonstrations."""
