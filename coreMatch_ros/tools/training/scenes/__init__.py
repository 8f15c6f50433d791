"""Random 3D scenes textured with photographs, ray-traced from two cameras, with exact correspondences."""
