! The product C = alpha A B + beta C, where only one triangle of the symmetric A is stored.
program symm
  implicit none
  real(8), allocatable :: a(:, :), b(:, :), c(:, :)
  real(8) :: total
  integer :: n, i, j, k

  n = size_argument(120)
  a = random_matrix(n, n, 1)
  b = random_matrix(n, n, 2)
  c = random_matrix(n, n, 3)
  do j = 1, n
    do i = 1, n
      total = 0
      do k = 1, i - 1
        c(k, j) = c(k, j) + 1.5d0*b(i, j)*a(k, i)
        total = total + b(k, j)*a(k, i)
      end do
      c(i, j) = 1.2d0*c(i, j) + 1.5d0*(b(i, j)*a(i, i) + total)
    end do
  end do
  print *, sum(c)
contains
  include 'support.inc'
end program
