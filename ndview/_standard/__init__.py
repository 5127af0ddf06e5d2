"""The functions of the Array API standard, and their kin, that are composed of other ops."""
