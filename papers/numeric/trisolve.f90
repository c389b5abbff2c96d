! Solves a lower triangular system for many right-hand sides.
program trisolve
  implicit none
  real(8), allocatable :: lower(:, :), x(:, :)
  integer :: n, i, j, k

  n = size_argument(150)
  lower = random_matrix(n, n, 1)
  x = random_matrix(n, n, 2)
  do j = 1, n
    do k = 1, n
      x(k, j) = x(k, j)/(lower(k, k) + n)
      do i = k + 1, n
        x(i, j) = x(i, j) - x(k, j)*lower(i, k)
      end do
    end do
  end do
  print *, sum(x)
contains
  include 'support.inc'
end program
