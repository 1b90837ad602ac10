"""The web page that shows a run: report.html, and the base of the page that `sketchpair review` serves.

- `preview`: the thumbnails and sketch paths of one photo, which pairing stores beside its rows.
- `page`: the list of photos, the values that both pages share, and writing report.html.
- `templates/`: the HTML, CSS and JavaScript. page.html concatenates the shared scripts. report.html adds
  offline_store.js, and review.html adds server_store.js and photo_search.js. Start with decisions.js, which defines
  the data types and the interface of the two stores.
"""
