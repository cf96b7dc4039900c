"""Reading recordings and messages, and writing results.

`recording.open_recording` is the way in. It returns a `Recording`, which yields one frame for each
image: a `BagRecording`, a `FolderRecording` or a `VideoRecording`.

Where to add something:

- A bag format: subclass `Storage` in bag_storage.py, and enter its file suffix in `_STORAGES` in
  bag.py. Finding topics and pairing messages then work as for the other formats.
- A kind of recording: subclass `Recording` (from options.py) in a module of its own, as video.py
  does, and give it a branch in `open_recording` in recording.py.
- A data set's folder layout: write a function in folders.py that returns a `Layout`, and give it a
  branch in `_recognize_layout` there.
- An image encoding: enter it in `_PIXEL_FORMATS` in images.py.
- An image transport: enter it in transports.py and among the choices in config.py, and decode it in
  images.py.

A bag passes through these modules in turn:

    bag_storage    reads the serialized messages of one file
    bag            joins the files, and decodes messages
    image_topics   tells cameras from depth, and picks one transport of each
    topics         finds which topic plays which role, such as "image", "depth" or "odom"
    bag_video      decodes video with video_stream, which the live node uses too
    bag_queue      picks the messages that an image needs
    sync           pairs those with the image to make a frame, as it does for the live node
    bag_recording  runs the steps above

tables and trajectories read text files. results writes the files of a run, and output_folder keeps
them from replacing the user's own.
"""
