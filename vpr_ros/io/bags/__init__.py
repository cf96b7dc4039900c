"""Bags of ROS 1 and ROS 2, read without ROS. A bag passes through these modules in turn:

storage       reads the serialized messages of one file
bag           joins the files, and decodes messages
image_topics  tells cameras from depth, and picks one transport of each
topics        finds which topic plays which role, such as "image", "depth" or "odom"
video         decodes H.264 and H.265
queues        picks the messages that an image needs
recording     runs the steps above, and pairs the messages into frames
"""
