! Orthonormalizes the columns of a matrix by the modified Gram-Schmidt process.
program gram_schmidt
  implicit none
  real(8), allocatable :: a(:, :)
  integer :: n, j, k

  n = size_argument(120)
  a = random_matrix(n, n, 1)
  do k = 1, n
    a(:, k) = a(:, k)/sqrt(dot_product(a(:, k), a(:, k)))
    !$omp parallel do
    do j = k + 1, n
      a(:, j) = a(:, j) - dot_product(a(:, k), a(:, j))*a(:, k)
    end do
  end do
  print *, sum(a)
contains
  include 'support.inc'
end program
